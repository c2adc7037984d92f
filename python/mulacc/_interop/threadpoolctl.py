"""Lets threadpoolctl find and limit mulacc's BLAS, under either of its file names."""

import ctypes
from typing import cast

import threadpoolctl


class _BlasController(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = "blas"
    internal_api = "mulacc"
    filename_prefixes = ("libmulacc_blas", "libblas.so")
    check_symbols = ("mulacc_blas_get_num_threads",)

    def _text(self, name: str) -> str | None:
        # threadpoolctl asks before it checks the symbols, so this may be another BLAS.
        if (function := getattr(self.dynlib, f"mulacc_blas_get_{name}", None)) is None:
            return None
        function.restype = ctypes.c_char_p
        return cast(bytes, function()).decode()

    def get_num_threads(self) -> int:
        return int(self.dynlib.mulacc_blas_get_num_threads())

    def set_num_threads(self, num_threads: int) -> None:
        self.dynlib.mulacc_blas_set_num_threads(num_threads)

    def get_version(self) -> str | None:
        return self._text("version")

    def set_additional_attributes(self) -> None:
        self.threading_layer, self.architecture = "pthreads", self._text("isa")


threadpoolctl.register(_BlasController)
