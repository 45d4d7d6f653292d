"""From a support set to a function that scores inputs."""
