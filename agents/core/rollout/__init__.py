"""Playing environments: the factory, the vector adapter, whole episodes, segments and workers."""
