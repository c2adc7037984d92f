/* The rules of _interop/autograd.py, for a call whose key holds PyTorch tensors. Both functions may
 * run Python. */
#ifndef MLA_PYTHON_AUTOGRAD_H
#define MLA_PYTHON_AUTOGRAD_H

#include "key.h"

/* Whether any tensor could have a derivative that the call would lose, or a mode of PyTorch's must
 * see it. The package then makes the call. This leaves no exception set. */
bool mla_torch_must_know(const struct host *host, const struct key *key);

/* Advances the version of each operand that has a bit in `written`, or sets an exception. */
bool mla_advance_versions(const struct host *host, const struct key *key, unsigned written);

#endif
