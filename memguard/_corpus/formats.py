"""Chooses the reader of a file."""

from __future__ import annotations

import dataclasses
import os
from contextlib import suppress
from importlib import import_module

from memguard._corpus.names import BINARY_FORMATS, TEXT_FORMATS, stem_and_extension
from memguard._corpus.options import Format, InputOptions
from memguard._corpus.readers.base import RecordSource
from memguard._corpus.source import NoRecords, Source, open_source
from memguard._corpus.text_scan import is_json
from memguard._errors import InputError, import_extra

# Imported lazily: importing all of them would add a fifth to the time of a large text scan.
_READERS: dict[str, str] = {
    "text": "lines.Lines",
    "jsonl": "lines.JsonLines",
    "csv": "csv_rows.CsvRows",
    "json": "json_array.JsonArrayReader",
    "parquet": "parquet.ParquetReader",
    "arrow": "arrow.ArrowReader",
    "npy": "npy.NpyReader",
    "hdf5": "hdf5.Hdf5Reader",
    "tar": "tar.TarReader",
    "zip": "zip.ZipReader",
    # These can only be sampled.
    "xml": "documents.XmlReader",
    "json object": "documents.JsonObjectReader",
    "netcdf": "netcdf.NetcdfReader",
    "pandas hdf5": "pandas_hdf5.PandasHdf5Reader",
    "sparse hdf5": "sparse_hdf5.SparseHdf5Reader",
}
_NETCDF_EXTENSIONS = ("nc", "nc4", "cdf")
# These are zip archives too, but their members are not records.
_DOCUMENTS = {
    **dict.fromkeys(("xlsx", "xlsm", "ods"), ("a spreadsheet", "Save it as CSV")),
    **dict.fromkeys(("docx", "pptx", "odt", "epub"), ("a document", "Give a folder of such files")),
    **dict.fromkeys(("pt", "pth", "ckpt", "bin"), ("a pickle", "Load it, and give its items")),
    "npz": ("several arrays in an archive", "Save each as .npy, and give the folder"),
}


def open_file(path: str, options: InputOptions, name: str = "") -> RecordSource:
    """`name` is the original file's name, if `path` is only a copy."""
    extension = stem_and_extension(os.path.basename(name or path))[1]
    is_for_samples = options.is_for_samples and not (options.format or options.records == "lines")
    if is_for_samples and extension in _NETCDF_EXTENSIONS:
        return _reader("netcdf", path)
    source = open_source(path, options.encoding, BINARY_FORMATS.get(extension, "text"))
    if is_for_samples and (reader := _reader_for_samples(source, extension, options)):
        return reader
    if (format := source.format) == "text":
        format = text_format(extension, options) or _table_format(source)
        if format == "jsonl":
            format = _json_format(source, extension, options)
        return _reader(format, dataclasses.replace(source, format=format), options)
    if format == "zip" and extension in _DOCUMENTS:
        what, fix = _DOCUMENTS[extension]
        raise NoRecords(f"{path}: this is {what}, which has no lines or rows. {fix}")
    if options.format or options.records == "lines":
        raise InputError(
            f"{path}: its format is {format}, and this needs lines of text. Export the text to a "
            "file, one record a line"
        )
    if format == "tar":
        return _reader(format, path, source.compression)
    if source.compression:
        raise InputError(f"{path}: this is {format} inside {source.compression}. Decompress it")
    return _reader(format, path)


def text_format(extension: str, options: InputOptions) -> Format | None:
    """The format of a text file with this extension. None if the content decides: CSV or JSON."""
    if options.format or options.records == "lines":
        return options.format or "text"
    if (format := TEXT_FORMATS.get(extension, "text")) != "text":
        return format
    return "csv" if options.table_options else None if options.records == "rows" else "text"


def _reader_for_samples(
    source: Source, extension: str, options: InputOptions
) -> RecordSource | None:
    """A reader for files that sampling by lines or by dataset rows would corrupt, if it is one."""
    if source.format == "hdf5" and not source.compression:
        from memguard._corpus.readers.hdf5 import is_of_pandas, sparse_groups

        with suppress(OSError), import_extra("h5py", "an HDF5 file").File(source.path) as file:
            kind = "pandas" if is_of_pandas(file) else "sparse" if sparse_groups(file) else None
            return _reader(f"{kind} hdf5", source.path) if kind else None
    head = source.head.lstrip() if source.format == "text" else b""
    if head.startswith(b"<?xml" if extension != "xml" else b"<"):
        from memguard._corpus.readers.documents import XmlReader

        return _reader("xml", source) if XmlReader.can_read(source) else None
    if head.startswith(b"{") and extension in ("json", "geojson"):
        first, *others = head.rstrip().splitlines()
        if others and first.rstrip().endswith(b"}") and others[0].startswith(b"{"):
            # One object per line, possibly in Python's syntax.
            as_text = dataclasses.replace(source, format="text")
            return None if is_json(first) else _reader("text", as_text, options)
        return None if others and is_json(first) else _reader("json object", source)
    return None


def _table_format(source: Source) -> Format:
    return "jsonl" if source.head.lstrip().startswith((b"{", b"[")) else "csv"


def _json_format(source: Source, extension: str, options: InputOptions) -> Format:
    """JSONL or an array. Any other JSON that is spread over several lines is refused."""
    first, *others = source.head.strip().splitlines() or [b""]
    if first.startswith(b"[") and not options.format and not (others and is_json(first)):
        is_one_row = not others and extension != "json" and options.records == "rows"
        return "jsonl" if is_one_row else "json"
    if not others or is_json(first):
        return "jsonl"
    if first.startswith((b"[", b"{")):
        raise NoRecords(
            f"{source.path}: this is JSON spread over several lines, and is not an array. "
            "Write its records as an array or one a line, as with `jq -c '.data[]'` or `jq -c .`"
        )
    is_comment = first.startswith((b"//", b"#", b"```")) and not options.skips_bad_records
    if is_comment or {b"[", b"{"} & {*map(bytes.strip, others[:3])}:
        raise NoRecords(f"{source.path}: there is a comment before the JSON. Delete it")
    return "jsonl"


def _reader(format: str, *arguments: object) -> RecordSource:
    module, name = _READERS[format].split(".")
    reader: RecordSource = getattr(import_module(f"memguard._corpus.readers.{module}"), name)(
        *arguments
    )
    return reader
