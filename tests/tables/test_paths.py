"""Directories, table formats, codecs, pipes, and files that are corrupt or that change."""

import os
import pickle
import threading
from compression import bz2, gzip, lzma, zstd

import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyarrow import feather, parquet

from fastml._tables.batches import ReadRequest
from fastml._tables.sources import plan_partitions
from fastml.evaluation import _budget
from tests.tables.sources import assert_reads_table, build_table, evaluate_rows, list_slices, write_file

REQUEST = ReadRequest(["y", "s"], frozenset(), frozenset(), frozenset(), 1000, 20_000)


def test_a_directory_means_its_data_files(tmp_path, table):
    directory = tmp_path / "_staging"
    write_file(directory / "part-0.parquet", table[:100])
    write_file(directory / "more/000001_0", table[100:])
    for name in "_temporary/0/part-0.parquet", ".hidden/part-0.parquet", "_old.parquet":
        write_file(directory / name, table[:40])
    for name in "_SUCCESS", ".part-0.parquet.crc", "README.md":
        write_file(directory / name, "not data")
    assert_reads_table(directory, table)
    assert_reads_table(f"{directory}/**/*[0t]", table)
    assert_reads_table([directory / name for name in ("_SUCCESS", "_temporary", "more", "part-0.parquet")], table)
    assert_reads_table(f"{directory}/_o*", table[:40])
    write_file(directory / "part-1.orc", b"ORC\0\0")
    with pytest.raises(ValueError, match=r"part-1\.orc: it is not Parquet"):
        evaluate_rows(directory)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_hive_partitions_are_columns(tmp_path, table, suffix):
    rows_by_city = {"S%C3%A3o Paulo": table[:120], "007": table[120:170], "__HIVE_DEFAULT_PARTITION__": table[170:]}
    for city, rows in rows_by_city.items():
        contents = {"parquet": rows, "csv": rows.to_csv(), "jsonl": rows.to_json(orient="records", lines=True)}
        write_file(tmp_path / f"day=2026-03-01/City={city}/part.{suffix}", contents[suffix])
    assert list_slices(tmp_path, "day") == [("2026-03-01", 200)]
    assert list_slices(tmp_path, "city") == [("007", 50), ("São Paulo", 120), (None, 30)]
    with pytest.raises(ValueError, match=r"'city' has a missing value at .*DEFAULT"):
        evaluate_rows(tmp_path, group="city")


def test_a_delta_table_is_read_at_its_current_version(tmp_path, table):
    table["day"] = table.index % 2
    write_deltalake(tmp_path / "log", table.assign(s=-table.s), partition_by="day")
    write_deltalake(tmp_path / "log", table, mode="overwrite", partition_by="day")
    DeltaTable(tmp_path / "log").delete("s > 1")
    for source in tmp_path / "log", tmp_path:
        assert_reads_table(source, table[table.s <= 1], by="day")
    for source in f"{tmp_path}/**/*.parquet", tmp_path / "log/day=0":
        with pytest.raises(ValueError, match="is a Delta table"):
            evaluate_rows(source)


@pytest.mark.parametrize(("marker", "name"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/x", "Hudi")])
def test_other_table_formats_are_refused_by_name(tmp_path, table, marker, name):
    write_file(tmp_path / marker, "{}")
    write_file(tmp_path / "data/part.parquet", table)
    for source in tmp_path, f"{tmp_path}/data/*.parquet":
        with pytest.raises(ValueError, match=name):
            evaluate_rows(source)


def test_symbolic_links_and_glob_characters(tmp_path, table):
    path = write_file(tmp_path / "logs [1]/a*.csv", table.to_csv())
    (tmp_path / "latest").symlink_to(path.parent)
    for source in path, path.parent, tmp_path / "latest":
        assert_reads_table(source, table)
    with pytest.raises(ValueError, match="names a file twice"):
        evaluate_rows(tmp_path)
    for target, message in (path.parent, "a directory that contains it"), ("absent", "No such file"):
        (path.parent / "link").symlink_to(target)
        with pytest.raises(ValueError, match=message):
            evaluate_rows(path.parent)
        (path.parent / "link").unlink()


@pytest.mark.parametrize("codec", [gzip, zstd, bz2, lzma])
def test_codecs_read_every_member_and_detect_truncation(tmp_path, table, codec):
    content = codec.compress(table[:90].to_csv().encode()) + codec.compress(table[90:].to_csv(header=False).encode())
    assert_reads_table(write_file(tmp_path / "a.csv.z", content), table)
    with pytest.raises(ValueError, match=r"cannot read .*a\.csv\.z"):
        evaluate_rows(write_file(tmp_path / "a.csv.z", content[:-9]))


@pytest.mark.parametrize("line", ["0,0.3\n", '{"y": 0, "s": 0.3}\n'])
def test_a_gzip_checksum_is_verified(tmp_path, line):
    header = "" if line.startswith("{") else "y,s\n"
    content = gzip.compress((header + line * 50).encode(), compresslevel=0)
    with pytest.raises(ValueError, match=r"a\.gz: CRC check failed"):
        evaluate_rows(write_file(tmp_path / "a.gz", content.replace(b"0.3", b"0.8", 1)))


def test_a_parquet_page_checksum_is_verified(tmp_path, table):
    path = tmp_path / "a.parquet"
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    parquet.write_table(pa.table(table), path, write_page_checksum=True, **options)
    path.write_bytes(path.read_bytes().replace(table.s[7].tobytes(), np.float64(99).tobytes(), 1))
    with pytest.raises(ValueError, match=r"a\.parquet: .*checksum"):
        evaluate_rows(path)


@pytest.mark.parametrize("is_text", [False, True])
def test_a_file_that_changes_between_passes_is_an_error(tmp_path, table, monkeypatch, is_text):
    def write_version(version):
        return write_file(tmp_path / "a", version.to_csv(index=False) if is_text else version)

    def replace_file(stage):
        if stage.startswith("Ranking"):
            write_version(table[::-1])

    engine = _budget.LocalEngine(2000, 2, True, 8)
    monkeypatch.setattr(_budget.Budget, "build_engine", lambda *_: (engine, False))
    assert_reads_table(write_version(table), table)
    with pytest.raises(ValueError, match="changed while it was being read"):
        evaluate_rows(tmp_path / "a", progress=replace_file)


@pytest.mark.parametrize("is_text", [False, True])
def test_a_pipe_is_read_once(tmp_path, table, is_text):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    content = gzip.compress(table.to_csv().encode()) if is_text else table.to_parquet()
    threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
    assert_reads_table(pipe, table)


def test_partitions_of_a_relative_path_can_be_read_from_another_directory(tmp_path, monkeypatch):
    write_file(tmp_path / "a.csv", build_table(9000).to_csv())
    monkeypatch.chdir(tmp_path)
    partitions = pickle.loads(pickle.dumps(plan_partitions("a.csv", REQUEST, is_remote=True).partitions))
    monkeypatch.chdir("/")
    assert len(partitions) > 5
    assert sum(batch.row_count for partition in partitions for batch in partition()) == 9000


def test_each_partition_of_a_table_pickles_only_its_own_rows():
    table = pa.table(build_table(50_000).astype({"y": str}))
    partitions = plan_partitions(table, REQUEST, is_remote=True).partitions
    assert len(partitions) == 50
    assert sum(len(pickle.dumps(partition)) for partition in partitions) < 1.2 * table.nbytes


def test_a_directory_is_never_skipped_as_a_document(tmp_path, table):
    table.assign(page=np.resize(["cart", "index.html"], 200)).to_parquet(tmp_path / "pages", partition_cols=["page"])
    assert_reads_table(tmp_path / "pages", table)
    write_file(tmp_path / "logs/license/clicks.log", table[:50].to_csv(index=False))
    write_file(tmp_path / "logs/clicks.log.1", table[50:].to_csv(index=False))
    assert_reads_table(tmp_path / "logs", table)


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write(table)


@pytest.mark.parametrize("write", [parquet.write_table, feather.write_feather, write_stream])
def test_concatenated_binary_files_are_refused(tmp_path, table, write):
    write(pa.table(table), tmp_path / "one")
    assert_reads_table(tmp_path / "one", table)
    with pytest.raises(ValueError, match=r"three (is several files|has more data)"):
        evaluate_rows(write_file(tmp_path / "three", (tmp_path / "one").read_bytes() * 3))
