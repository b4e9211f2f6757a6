"""The `conditional` codec: tracked paths, learned prediction and entropy coding."""
