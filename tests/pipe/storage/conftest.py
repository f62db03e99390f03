import os
import shutil

import pytest
import s3fs

from servers import Minio


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    """The URL of a bucket in MinIO, whose credentials are the only ones in the environment."""
    if not shutil.which("minio"):
        pytest.skip("needs MinIO's server, minio, on the PATH")
    with Minio(tmp_path_factory.mktemp("minio")) as server, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in server.variables.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()  # one may still lead to an earlier module's server
        yield "s3://data"
