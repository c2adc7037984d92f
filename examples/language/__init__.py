"""The parts of generate.py.

llama.py and gpt2.py are the networks, decoder.py runs them a token at a time, and weights.py packs
their matrices. The rest has no arithmetic: hub_model.py and gguf_model.py each read a kind of file
into what model.py describes, and text.py turns text into tokens and back.
"""
