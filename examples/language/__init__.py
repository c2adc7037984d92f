"""The parts of generate.py.

llama.py and gpt2.py are the networks, weights.py packs their matrices, decoder.py runs them a token
at a time, and sampling.py chooses that token. The rest has no arithmetic: hub_model.py and
gguf_model.py each read a kind of file into what model.py describes, and text.py turns text into
tokens and back.
"""
