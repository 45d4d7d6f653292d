"""The learner for ontology terms, and the sparse profiles that it keeps."""
