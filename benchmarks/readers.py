"""What libraries make of encodings, CSV dialects, broken rows and JSON arrays, beside streamdrift's readers.

Run as `python -m benchmarks.readers`, after `pip install faker charset-normalizer chardetng-py faust-cchardet ftfy
beautifulsoup4 clevercsv duckdb ijson`.
"""

import argparse
import contextlib
import csv
import io
import json
import logging
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import bs4
import cchardet
import chardet
import chardetng_py
import charset_normalizer
import clevercsv
import duckdb
import ftfy
import ijson
import pyarrow as pa
import pyarrow.csv
from faker import Faker
from streamdrift_connectors import batches, open_source
from streamdrift_connectors.codecs.text import as_text

from streamdrift.tables import concat_tables
from tests.connectors.files.test_csv import HEADER, ROWS, TWINS, written

WESTERN = ("de_DE", "fr_FR", "es_ES", "pt_BR", "it_IT", "sv_SE", "da_DK", "fi_FI", "nl_NL", "is_IS")
OTHERS = {"ru_RU": "cp1251", "ja_JP": "cp932", "pl_PL": "cp1250", "zh_CN": "gbk", "el_GR": "cp1253"}
WORDS = ("café", "Köln", "£5", "5€", "it\u2019s", "São", "Ærø", "señor", "20°C", "µg", "½", "naïve", "Š", "ÉTÉ")
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
RECORDS = 50_000


def people(locale):
    """Tables of names, places and amounts, plain and with euro signs, dashes and curly quotes."""
    fake = Faker(locale)
    for seed in range(4):
        fake.seed_instance(seed)
        rng, pool = random.Random(seed), [(fake.name(), fake.city()) for _ in range(60)]
        for rows in (1, 3, 10, 100, 3000):
            for form in ("{},{},{},{:.2f}\n", "{},“{}” \u2013 it\u2019s,{},{:.2f} €\n")[: 1 + (locale in WESTERN)]:
                lines = (form.format(n, *pool[n % 60], 100 * rng.random()) for n in range(rows))
                yield "id,name,city,amount\n" + "".join(lines)


def samples():
    """The group, the text and the bytes of each file."""
    texts = [(text, "cp1252") for locale in WESTERN for text in people(locale)]
    for word, rows, last in ((w, r, last) for w in WORDS for r in (3, 300, 30_000) for last in (0, 1)):
        lines = (f"{n},{word if n == last * (rows - 1) else 'plain'}\n" for n in range(rows))
        texts.append(("id,note\n" + "".join(lines), "cp1252"))
    texts += [(text, encoding) for locale, encoding in OTHERS.items() for text in people(locale)]
    for number, (text, legacy) in enumerate(texts):
        text = text.encode(legacy, "ignore").decode(legacy)
        if not text.isascii():
            yield "Windows-1252" if legacy == "cp1252" else "Other scripts", text, text.encode(legacy)
            yield "UTF-8", text, text.encode(UNICODE[number % 2])
            yield "UTF-16", text, text.encode(UNICODE[2 + number % 3])


def detected(data, **options):
    return data.decode(chardet.detect(data, max_bytes=len(data), **options)["encoding"])


def normalized(data, **options):
    return str(charset_normalizer.from_bytes(data, **options).best())


DECODERS = {
    "chardet, given Unicode and Windows-1252 (used)": lambda data: as_text(data)[0],
    "chardet, also given Windows-1251 and Shift-JIS": lambda data: detected(
        data, include_encodings=[*UNICODE, "cp1252", "cp1251", "cp932"]
    ),
    "chardet": detected,
    "charset-normalizer": normalized,
    "charset-normalizer, given Unicode and Windows-1252": lambda data: normalized(
        data, cp_isolation=[*UNICODE, "cp1252"]
    ),
    "chardetng": lambda data: data.decode(chardetng_py.detect(data, allow_utf8=True)),
    "faust-cchardet": lambda data: data.decode(cchardet.detect(data)["encoding"]),
    "UnicodeDammit, given UTF-8 and Windows-1252": lambda data: (
        bs4.UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup
    ),
    "ftfy's `guess_bytes`": lambda data: ftfy.guess_bytes(data)[0],
}


def attempt(function, argument):
    with contextlib.suppress(Exception):
        return function(argument)


def encodings():
    files = list(samples())
    groups = Counter(group for group, _, _ in files)
    print("| Files misread |", " | ".join(f"{group}, of {count}" for group, count in groups.items()), "|")
    for name, decode in DECODERS.items():
        wrong = Counter(group for group, text, data in files if (attempt(decode, data) or "").lstrip("\ufeff") != text)
        print(f"| {name} |", " | ".join(str(wrong[group]) for group in groups), "|", flush=True)


def ours(path):
    return concat_tables([batch.table for batch in batches(open_source(path))])


def as_rows(table):
    return [table.column_names, *(list(row.values()) for row in table.to_pylist())]


def by_sniffer(path):
    text = path.read_bytes().decode()
    return list(csv.reader(io.StringIO(text, newline=""), csv.Sniffer().sniff(text, ",;|\t")))


def by_duckdb(path):
    return duckdb.sql(f"from read_csv('{path}', all_varchar = true)").to_arrow_table()


def dialects(path):
    """A reading is right if it has the four names and the four shops. Blank rows and spaces are forgiven."""
    readers = {
        "streamdrift": lambda path: as_rows(ours(path)),
        "csv.Sniffer": by_sniffer,
        "CleverCSV": lambda path: clevercsv.read_table(str(path), encoding="utf-8"),
        "DuckDB": lambda path: as_rows(by_duckdb(path)),
    }
    files = {name: text for name, text in TWINS.items() if isinstance(text, str)}
    for reader, read in readers.items():
        wrong = []
        for name, text in files.items():
            path.write_bytes(text.encode())
            rows = [[cell.strip() for cell in row if cell and cell.strip()] for row in attempt(read, path) or []]
            header, *rows = [row for row in rows if row] or [[]]
            named = [cell for cell in header if not cell.startswith("column")]
            if named != HEADER or [(row[0], row[-1]) for row in rows] != [(row[0], row[-1]) for row in ROWS]:
                wrong.append(name)
        print(f"{reader}: {len(wrong)} of {len(files)} layouts misread or refused: {', '.join(wrong)}")


def delimiters(path):
    """Only the delimiter, on generated tables whose cells may hold the other ones."""
    rng = random.Random(0)
    kinds = [
        lambda: rng.randrange(1000),
        lambda: f"{rng.random():.2f}".replace(".", ","),
        lambda: rng.choice(["red", "it's blue", "green"]),
        lambda: rng.choice(["late, again", "fine", 'a 5" disk']),
        lambda: ";".join(rng.sample("abcd", rng.randint(1, 3))),
        lambda: f"2024-03-11 09:{rng.randrange(60):02}",
    ]
    finders = {
        "streamdrift": our_delimiter,
        "csv.Sniffer": lambda path: csv.Sniffer().sniff(path.read_text(), ",;|\t").delimiter,
        "CleverCSV": lambda path: clevercsv.Detector().detect(path.read_text(), list(",;|\t")).delimiter,
        "DuckDB": lambda path: duckdb.sql(f"select Delimiter from sniff_csv('{path}')").fetchall()[0][0],
    }
    wrong = Counter()
    for _ in range(400):
        delimiter, columns = rng.choice(",;|\t"), rng.choices(kinds, k=rng.randint(2, 6))
        rows = [[kind() for kind in columns] for _ in range(rng.choice([3, 20, 100]))]
        title = rng.choice(["", "", "", "Orders, by shop\n\n"])
        path.write_text(title + written([[f"name {n}" for n in range(len(columns))], *rows], delimiter))
        wrong.update({name: attempt(find, path) != delimiter for name, find in finders.items()})
    print("Wrong delimiters, of 400:", dict(wrong))
    wide = written([[f"x{n}" for n in range(500)], *([f"{rng.random():.4f}" for _ in range(500)] for _ in range(300))])
    odd = {"500 columns": wide, "one column of decimal commas": "price\n2,5\n3\n4,75\n"}
    for what, text in (odd | {"zero bytes": TWINS["zero bytes as padding"]}).items():
        path.write_text(text)
        for name, find in finders.items():
            start = time.process_time()
            print(f"{what}, {name}: {attempt(find, path)!r} in {time.process_time() - start:.2f} s")


def our_delimiter(path):
    with contextlib.closing(open_source(path)) as source:
        source.open(None)
        source.read(0)
        return source.position()["mark"]["syntax"]["delimiter"]


def counted(what, readers, path):
    for name, read in readers.items():
        start = time.process_time()
        count = attempt(read, path)
        took = 1e6 * (time.process_time() - start) / RECORDS
        print(f"{what}, {name}: {'refused' if count is None else f'{count:,} records'}, {took:.1f} µs a record")


def broken_rows(path):
    rows = [f'{n},"Shop {n % 7}, Ltd",{n / 8}\n' + '7,"cut short\n' * (n % 1000 == 500) for n in range(RECORDS)]
    skipping = pyarrow.csv.ParseOptions(newlines_in_values=True, invalid_row_handler=lambda row: "skip")

    def whole(table):
        return sum(len(row) == 3 and row[1] == f"Shop {int(row[0]) % 7}, Ltd" for row in table if str(row[0]).isdigit())

    readers = {
        "streamdrift": lambda path: whole(as_rows(ours(path))),
        "pyarrow": lambda path: whole(as_rows(pyarrow.csv.read_csv(path, parse_options=skipping))),
        "csv": lambda path: whole(csv.reader(io.StringIO(path.read_text()))),
    }
    path.write_text("n,shop,amount\n" + "".join(rows))
    counted("An open quote after 1 row in 1,000", readers, path)


def by_raw_decode(path):
    text, decoder, place, rows = path.read_text(), json.JSONDecoder(), 1, []
    with contextlib.suppress(ValueError):
        while True:
            row, place = decoder.raw_decode(text, place)
            rows.append(row)
            place += 1
    return pa.Table.from_pylist(rows).num_rows


def by_ijson(path):
    rows = []
    with contextlib.suppress(ijson.JSONError), path.open("rb") as file:
        rows.extend(ijson.items(file, "item", use_float=True))
    return pa.Table.from_pylist(rows).num_rows


def arrays(path):
    rng = random.Random(0)
    rows = [json.dumps({f"x{n}": round(rng.gauss(0, 1), 4) for n in range(32)}) for _ in range(RECORDS)]
    readers = {"streamdrift": lambda path: ours(path).num_rows, "raw_decode": by_raw_decode, "ijson": by_ijson}
    for what, odd in (("sound", rows[999]), ("a NaN", '{"x0": NaN}'), ("a broken record", '{"x0": 1.2.3}')):
        path.write_text(f"[{','.join([*rows[:999], odd, *rows[1000:]])}]")
        counted(f"JSON array, {what}", readers, path)


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        dialects(Path(folder, "log.csv"))
        delimiters(Path(folder, "log.csv"))
        broken_rows(Path(folder, "log.csv"))
        arrays(Path(folder, "log.json"))
    encodings()


if __name__ == "__main__":
    main()
