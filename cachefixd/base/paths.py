"""The locations of `folders` as `Path` objects, and the cache folder."""

from pathlib import Path

from cachefixd.base import folders


def config_file() -> Path:
    return Path(folders.config_file())


def state_dir() -> Path:
    return Path(folders.state_dir())


def claude_dir() -> Path:
    return Path(folders.claude_dir())


def control_socket() -> Path:
    return Path(folders.control_socket())


def spare_control_socket() -> Path:
    return Path(folders.spare_control_socket())


def cache_dir() -> Path:
    """For files that can be made again."""
    import platformdirs

    return platformdirs.user_cache_path(folders.APP)
