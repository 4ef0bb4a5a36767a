import subprocess
import sys


def test_reading_the_settings_loads_none_of_the_libraries_that_only_a_daemon_needs():
    """The settings import every extension for its options, and most commands read the settings."""
    program = "import sys, cachefixd.settings.load; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert not {"trio", "psutil", "PIL", "h11"} & set(loaded.stdout.split())
