"""Google Cloud Storage and Azure, on emulators. Each is skipped unless its program is on the PATH."""

import base64
import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.loopback import free_port, is_listening, wait_until
from coteach.core.files import drafted, write_atomically
from coteach.core.storage import files_in, location_of, remove_folder
from coteach.core.values import disk_or_cloud
from coteach.data.cache import fetch, publish


@pytest.fixture(scope="module", params=["gs", "az"])
def bucket(request):
    """Both are given what they need, so that neither client looks for credentials elsewhere."""
    port, key = free_port(), base64.b64encode(b"testing").decode()
    command = {
        "gs": f"gcp-storage-emulator start --host 127.0.0.1 --port {port} --in-memory --default-bucket data",
        "az": f"azurite-blob --blobPort {port} --inMemoryPersistence --skipApiVersionCheck "
        "--disableTelemetry",
    }[request.param].split()
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    option = {"gs": "anonymous=true", "az": "account=tester"}[request.param]
    root = location_of(f"{request.param}://data?endpoint_override=127.0.0.1:{port}&scheme=http&{option}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AZURE_STORAGE_KEY", key)
        patch.setenv("AZURITE_ACCOUNTS", f"tester:{key}")
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                wait_until(lambda: is_listening(port))
                if request.param == "az":
                    with root.connected() as cloud:
                        cloud.create_dir("data")
                yield root
            finally:
                server.kill()


def test_files_are_written_listed_and_removed(bucket):
    folder = bucket / "a b"
    assert files_in(folder) == [] and location_of(str(folder)) == folder
    for name, content in ("x", b"old"), ("x", b"new"), ("deeper/y", b"y"):
        write_atomically(folder / name, content)
    with drafted(folder / "z") as draft:
        draft.write_bytes(b"z")
    assert {file.name: file.read_bytes() for file in files_in(folder)} == {"x": b"new", "z": b"z"}
    remove_folder(folder)
    with pytest.raises(FileNotFoundError):
        (folder / "deeper/y").read_bytes()


def test_a_file_that_is_being_replaced_is_read_whole(bucket):
    file, versions = bucket / "file", [b"%d " % n * (10 + 90 * (n % 2)) for n in range(30)]
    write_atomically(file, versions[0])
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(lambda: [write_atomically(file, version) for version in versions])
        while not writing.done():
            assert file.read_bytes() in versions
    assert file.read_bytes() == versions[-1]


def test_prepared_data_goes_there_and_back(bucket, prepared, tmp_path):
    publish(prepared.folder, entry := bucket / "cache" / prepared.folder.name)
    assert (fetch(entry, tmp_path) / "manifest.json").read_bytes() == (
        prepared.folder / "manifest.json"
    ).read_bytes()


@pytest.mark.slow
def test_an_audit_reads_from_it_and_writes_to_it(bucket, coteach, folders):
    for file in folders.glob("train/*/*"):
        write_atomically(bucket / f"colours/{file.relative_to(folders / 'train')}", file.read_bytes())
    coteach("audit", "--train", bucket / "colours", "--preset", "smoke", "--out", bucket / "audit")
    assert json.loads((bucket / "audit/summary.json").read_bytes())["flagged"] == 30


def test_a_data_lakes_address_names_its_account():
    assert disk_or_cloud("abfss://pets@firm.dfs.core.windows.net/a/b") == "az://pets/a/b?account=firm"


@pytest.mark.parametrize(
    "uri", ["az://pets/a?sv=1&sig=secret", "gs://me:secret@pets/a", "az://pets?account_key=secret"]
)
def test_credentials_in_an_address_are_refused(uri):
    with pytest.raises(ValueError, match=r"must not hold credentials\. Set (AZURE|GOOGLE)"):
        disk_or_cloud(uri)
