//! CSV and JSON Lines, in and out.

use std::{fs, sync::Arc};

use arrow_array::{DurationSecondArray, Float64Array, TimestampSecondArray};

use crate::{
    run::{Folder, folder},
    tables::{orders, stream, table},
};

const CSV: &str =
    "id,zip,price,day,note\n1,007,1.50,2024-01-31,\"Zoë, \"\"Z\"\"\nand co\"\n2,12,20.25,,\n";
const ROWS: &str = concat!(
    r#"{"id":1,"zip":"007","price":1.50,"day":"2024-01-31","note":"Zoë, \"Z\"\nand co"}"#,
    "\n",
    r#"{"id":2,"zip":"12","price":20.25,"day":null,"note":null}"#,
    "\n"
);

fn file(name: &str, bytes: impl Into<Vec<u8>>) -> Folder {
    folder(&[(name, bytes.into())])
}

#[test]
fn csv_gives_the_same_rows_however_it_was_saved() {
    let with_delimiter = |it: &str| CSV.replace(", ", "\0").replace(',', it).replace('\0', ", ");
    let utf16 = format!("\u{feff}{CSV}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin = CSV.chars().map(|c| c as u8).collect();
    let crlf = CSV.replace('\n', "\r\n").replace("\r\nand", "\nand");
    for (name, bytes, options) in [
        ("a.csv", CSV.into(), "parts"),
        ("A.CSV", format!("\u{feff}{crlf}\r\n").into_bytes(), "parts"),
        ("a.csv", CSV.trim_end().into(), "parts"),
        ("a.csv", with_delimiter(";").into(), "parts"),
        ("a.tsv", with_delimiter("\t").into(), "parts"),
        ("a.txt", with_delimiter("^").into(), "parts --format csv --delimiter ^"),
        ("a.csv", utf16, "parts"),
        (
            "a.csv",
            CSV.replace("note\n", "note,\n").replace("\"\n2", "\",\n2").replace(",,", ",,,").into(),
            "parts",
        ),
        (
            "a.csv",
            CSV.replace(",zip", ", zip").replace(",1.50", ", 1.50 ").replace(",,", ", ,").into(),
            "parts --trim",
        ),
        ("a.csv", latin, "parts --encoding latin1"),
        ("a.csv", format!("Orders\n\n{CSV}").into(), "parts --skip-lines 2"),
        ("a.csv", CSV.replace(",,", ",NA,N/A").into(), "parts --null NA --null N/A"),
    ] {
        assert_eq!(file(name, bytes).jsonl(options), ROWS, "{name} {options}");
    }
}

#[test]
fn text_comes_back_as_it_was_through_every_compression() {
    let folder = file("a.csv", CSV);
    for name in ["b.csv", "b.tsv.gz", "b.csv.bz2", "b.csv.zst"] {
        folder.succeeds(&format!("parts --output {name}"));
        assert_eq!(folder.csv(name), CSV, "{name}");
    }
    folder.succeeds("parts --output b.jsonl.gz");
    let packed = fs::read(folder.path("b.jsonl.gz")).unwrap();
    assert_eq!(packed[..2], [0x1f, 0x8b]);
    assert_eq!(folder.jsonl("b.jsonl.gz"), ROWS.replace("1.50", "1.5"));

    assert_eq!(file("a.jsonl.gz", packed.repeat(2)).jsonl("parts").lines().count(), 4);
    assert!(file("a.jsonl.gz", &packed[..packed.len() - 9]).fails("parts").contains("truncated"));
}

#[test]
fn a_late_word_in_any_file_keeps_a_column_text() {
    let numbers = format!("a,b\n{}", "1,1\n".repeat(50_000));
    let folder = folder(&[("a.csv", numbers.into()), ("b.csv", b"b,a\n2,2\n3,many\n".to_vec())]);
    let rows = folder.jsonl("parts");
    assert!(rows.starts_with("{\"a\":\"1\",\"b\":1}\n"));
    assert!(rows.ends_with("{\"a\":\"many\",\"b\":3}\n"));
}

#[test]
fn a_first_row_of_data_is_not_taken_for_names() {
    let folder = file("a.csv", "1,Ada\n2,Bo\n");
    assert!(folder.fails("parts").contains("--header no"));
    assert_eq!(folder.csv("parts --header no"), "column_1,column_2\n1,Ada\n2,Bo\n");
    assert_eq!(folder.csv("parts --header yes"), "1,Ada\n2,Bo\n");
}

#[test]
fn a_file_with_no_rows_adds_none() {
    let files = [("a.csv", b"x,y\n".to_vec()), ("b.csv", Vec::new()), ("c.jsonl", Vec::new())];
    assert_eq!(folder(&files).csv("parts"), "x,y\n");
    assert!(file("a.csv", "").fails("parts").contains("empty"));
}

#[test]
fn text_that_could_be_misread_is_refused_with_its_cause() {
    let cases: [(&str, &[u8], &str); 21] = [
        ("a.csv", b"a,b\n1,x\n2\n3,y\n", "line 3 has 1 fields"),
        ("a.csv", b"a,b\n1,\"x\n2,y\n", "on line 2 is never closed"),
        ("a.csv", b"a,b\n1,Zo\xeb\n", "--encoding"),
        ("a.csv", b"a\0,\0b\0\n\0", "--encoding"),
        ("a.csv", b"Orders\na,b\n1,x\n2,y\n", "--skip-lines"),
        ("a.csv", b"Orders,\na,b\n1,x\n2,y\n", "--skip-lines"),
        ("a.csv", b"Who,,When,\na,b,c,d\n1,2,3,4\n", "--skip-lines"),
        ("a.csv", b"a, b\n1, x\n", "--trim"),
        ("a.csv", b"a,b\n1,x\n  \n2,y\n", "line 3 has only spaces"),
        ("a.csv", b"a,a\n1,2\n", "two columns \"a\""),
        ("a.csv", b"a\n1\n\n2\n", "line 3 is blank"),
        ("a.csv", b"a\r\n1\r\n\r\n", "line 3 is blank"),
        ("a.csv", b"a,b\n1,\"x\n2,y\n3,\"z\"\n", "on line 2 is closed in the middle"),
        ("a.csv", b"name;price,EUR\ntea;1,5\nrum;2,5\n", "--delimiter"),
        ("a.csv", b"007,01/02/2024\n008,01/03/2024\n", "--header no"),
        ("a.csv", b"\xff\xfea\0\n\x002\x003", "not UTF-16LE"),
        ("a.json", b"[{\"a\":1}]", "line 1 is not one whole JSON object"),
        ("a.jsonl", b"{\"a\":1}\n{\"a\":", "line 2 is not one whole JSON object"),
        ("a.jsonl", b"{\"a\":1,\"a\":2}", "key \"a\" twice"),
        ("a.jsonl", b"{\"a\":1}\n{\"a\":[1]}", "line 2: key \"a\": it is a list here"),
        ("a.csv.xz", b"\xfd7zXZ\0", "xz"),
    ];
    for (name, bytes, cause) in cases {
        let message = file(name, bytes).fails("parts");
        assert!(message.contains(name) && message.contains(cause), "{cause}: {message}");
    }
    assert_eq!(
        file("a.tsv", "a\tb\n1\t\"x\n").jsonl("parts --no-quotes"),
        "{\"a\":1,\"b\":\"\\\"x\"}\n"
    );
}

#[test]
fn json_keeps_its_nesting_its_order_of_keys_and_its_digits() {
    let lines = concat!(
        r#"{"z":{"ids":[18446744073709551617],"tags":[{"k":"a"}]},"a":1,"none":null,"e":{}}"#,
        "\r\n\n",
        r#"{"a":"one","z":{"ids":[],"ratio":0.1}}"#,
    );
    let expected = concat!(
        r#"{"z":{"ids":[18446744073709551617],"tags":[{"k":"a"}],"ratio":null},"a":"1","#,
        r#""none":null,"e":{}}"#,
        "\n",
        r#"{"z":{"ids":[],"tags":null,"ratio":0.1},"a":"one","none":null,"e":null}"#,
        "\n"
    );
    assert_eq!(file("a.ndjson", lines).jsonl("parts"), expected);
}

#[test]
fn what_text_cannot_hold_is_refused_by_its_column() {
    let nan = table([("x", Arc::new(Float64Array::from(vec![f64::NAN])))]);
    let far = table([("x", Arc::new(TimestampSecondArray::from(vec![i64::MAX])))]);
    for (batch, output, cause) in [
        (orders(5), "out.csv", "column \"parts\" is nested"),
        (nan, "out.jsonl", "column \"x\" has a NaN"),
        (far.clone(), "out.jsonl", "column \"x\""),
        (far, "out.csv", "column \"x\""),
        (table([("x", Arc::new(DurationSecondArray::from(vec![1 << 62])))]), "out.csv", "too long"),
    ] {
        let message =
            Folder::with_input(&stream(&[batch])).fails(&format!("input --output {output}"));
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn escaped_characters_of_every_plane_come_back() {
    let rows =
        file("a.jsonl", r#"{"\ud842\udfb7":"\ud83d\ude00 \udb40\udc67 \u00e9 \\ud842\\udfb7"}"#)
            .jsonl("parts");
    assert_eq!(rows, "{\"\u{20bb7}\":\"\u{1f600} \u{e0067} é \\\\ud842\\\\udfb7\"}\n");
}

#[test]
fn a_header_that_starts_like_a_binary_format_is_still_a_header() {
    for text in ["PARENT,x\n1,2\n", "PAR1,x\n1,2\n", "BZ_ID,x\n1,2\n", "\"Smith, name\"\nAda\n"] {
        assert_eq!(file("a.csv", text).csv("parts"), text);
    }
}

#[test]
fn a_timestamp_with_a_zone_is_written_in_utc() {
    let times = TimestampSecondArray::from(vec![0]).with_timezone("Africa/Monrovia");
    let folder = Folder::with_input(&stream(&[table([("x", Arc::new(times))])]));
    assert_eq!(folder.csv("input"), "x\n1970-01-01T00:00:00Z\n");
}
