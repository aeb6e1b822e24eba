"""The local kernel field (VKSR: Weiherer, Umah and Egger, ECCV 2026)."""
