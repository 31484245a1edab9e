"""JAXBench."""
