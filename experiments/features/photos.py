from experiments.features import Feature

FEATURES: tuple[Feature, ...] = ()
