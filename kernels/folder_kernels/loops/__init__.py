"""The numba source of the kernels. It is imported only to fill the cache of machine code.

Each public function here takes the names of a variant, such as a dtype's, and returns one loop.
Loops see raw pointers and integers. They allocate nothing and cannot raise, so their code runs
without numba's runtime.
"""
