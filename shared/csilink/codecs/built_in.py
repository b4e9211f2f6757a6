"""The built-in codec families, as entry points, so that each is imported only when it is used."""

BUILT_IN_FAMILIES = {
    "conditional": "csilink.codecs.conditional.family:FAMILY",
    "markovnet": "csilink.codecs.autoencoders.markovnet:DENSE",
    "markovnet-cnn": "csilink.codecs.autoencoders.markovnet:CNN",
    "csinet": "csilink.codecs.autoencoders.csinet:BASIC",
    "csinet-pro": "csilink.codecs.autoencoders.csinet:PRO",
    "csinet-lstm": "csilink.codecs.autoencoders.lstm:FAMILY",
    "type1": "csilink.codecs.codebooks.type1:FAMILY",
    "etype2": "csilink.codecs.codebooks.etype2:FAMILY",
    "etype2-doppler": "csilink.codecs.codebooks.etype2:DOPPLER_FAMILY",
    "ideal": "csilink.codecs.codebooks.ideal:FAMILY",
}
