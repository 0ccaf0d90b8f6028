// Deliberately empty: a shim is only a name. library.cc says why.
