# The small network, on any device.
_target_: recon.representations.decoder.Decoder
backend: builtin
width: 16
hidden_layers: 2
