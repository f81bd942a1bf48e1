import os
import sys

import pytest
from hypothesis import HealthCheck, settings

# These need Linux's system calls, resource limits or special files, even to be imported.
collect_ignore = [] if sys.platform == "linux" else ["jit/test_arm.py", "jobs/test_system_errors.py"]

# Seeded, so that a failure repeats. For a longer hunt on fresh seeds: --hypothesis-profile=explore.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.register_profile("explore", settings.get_profile("seeded"), derandomize=False, max_examples=300)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def private_code_cache(tmp_path_factory):
    os.environ["EDGEWISE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def demo_file(tmp_path):
    import edgewise
    from edgewise.jobs.demo import demo_network

    edgewise.save(demo_network(), tmp_path / "demo.tflite")
    return tmp_path / "demo.tflite"
