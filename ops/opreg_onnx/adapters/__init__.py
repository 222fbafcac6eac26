"""The adapters of the default domain, a module for each family. Every module here is loaded at the first import."""
