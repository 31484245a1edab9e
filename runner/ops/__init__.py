"""One module for each bundled op, in a folder for each family. The ops' descriptions are in conf/op."""
