use super::{edges, graph::GraphBuilder, rank};
use forebay::{MIB, MIN_MEMORY, Store};
use std::{collections::BTreeMap, fs, path::PathBuf};

fn read(text: &[u8]) -> Result<Vec<(u64, u64)>, String> {
    let mut found = Vec::new();
    let keep = |source, target| {
        found.push((source, target));
        Ok(())
    };
    edges::read(text, keep).map_err(|error| format!("{error:#}"))?;
    Ok(found)
}

fn parse_ranks(text: &str) -> Vec<(u64, f64)> {
    let fields = text.lines().map(|line| line.split_once(' ').unwrap());
    fields.map(|(id, rank)| (id.parse().unwrap(), rank.parse().unwrap())).collect()
}

fn printed_ranks(text: &str, iterations: u32) -> Vec<(u64, f64)> {
    let (store, mut output) = (Store::builder().memory(MIN_MEMORY).build().unwrap(), Vec::new());
    rank(&store, text.as_bytes(), iterations, &mut output).unwrap();
    assert_eq!(store.stats().chunks, 0);
    parse_ranks(str::from_utf8(&output).unwrap())
}

fn assert_close(found: &[(u64, f64)], expected: &[(u64, f64)], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert_eq!(found.0, expected.0);
        assert!((found.1 / expected.1 - 1.0).abs() < tolerance, "{found:?} is not {expected:?}");
    }
}

/// The definition, with no care for speed.
fn defined_ranks(edges: &[(u64, u64)], iterations: u32) -> Vec<(u64, f64)> {
    let mut degrees = BTreeMap::new();
    for &(source, target) in edges {
        *degrees.entry(source).or_insert(0.0) += 1.0;
        degrees.entry(target).or_insert(0.0);
    }
    let even = |total: f64| degrees.keys().map(|&id| (id, total / degrees.len() as f64)).collect();
    let mut ranks: BTreeMap<u64, f64> = even(1.0);
    for _ in 0..iterations {
        let stranded: f64 = ranks.iter().filter(|(id, _)| degrees[id] == 0.0).map(|v| v.1).sum();
        let mut next = even(0.15 + 0.85 * stranded);
        for (source, target) in edges {
            *next.get_mut(target).unwrap() += 0.85 * ranks[source] / degrees[source];
        }
        ranks = next;
    }
    ranks.into_iter().collect()
}

#[test]
fn every_ordinary_spelling_gives_the_same_edges() {
    let spellings = [
        "1 2\n30 400\n",
        "  1   2  0.5 \n30\t400\t1e-3",
        "\u{feff}1,2\r\n30, 400, 7\r\n",
        "\u{feff}# made up\n\nsource;target;weight\n1;2;0,5\n;;\n30;400;\n\n",
        "\"from id\",\"to id\"\n\"1\",\"2\",\"0,5\"\n30,400 # the last\n",
        "1,2;0.5\n30 400,2\n",
    ];
    for text in spellings {
        assert_eq!(read(text.as_bytes()), Ok(vec![(1, 2), (30, 400)]), "{text:?}");
    }
    let utf16: Vec<_> = spellings[3].encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(&utf16), Ok(vec![(1, 2), (30, 400)]));
    assert_eq!(read(b"# caf\xe9\n1 2\n"), Ok(vec![(1, 2)]));
}

#[test]
fn a_bad_line_is_an_error_with_its_number() {
    for (text, message) in [
        ("# one\r\n\r\n1 2\r\n3\r\n", "line 4: the target is missing"),
        ("1,,3\n", "line 1: the target is missing"),
        (",source,target\n0,1,2\n", "line 1: the source is missing"),
        ("1 2\nsource target\n", "line 2: the source \"source\" is not"),
        ("ann bob\nbob cy\n", "line 2: the source \"bob\" is not"),
        ("x 2\n", "line 1: the source \"x\" is not"),
        ("-1 -2\n", "line 1: the source \"-1\" is not"),
        ("1 2.5\n", "line 1: the target \"2.5\" is not"),
        ("1 18446744073709551616\n", "line 1: the target \"18446744073709551616\" is not"),
        ("1 2 3 4\n", "line 1: has more than"),
        ("1,2,3,4\n", "line 1: has more than"),
        ("1,000;2\n", "line 1: the comma before 000"),
        ("1\t2,500\n", "line 1: the comma before 500"),
        ("source target\r1 2\r", "line 1: expected LF or CRLF"),
        (&"#".repeat(2 * MIB), "line 1: expected LF or CRLF"),
    ] {
        let error = read(text.as_bytes()).unwrap_err();
        assert!(error.starts_with(message), "{error}");
    }
}

#[test]
fn a_file_without_edges_prints_nothing() {
    for text in ["", "\u{feff}", "# nothing\nsource,target\n"] {
        assert_eq!(printed_ranks(text, 3), []);
    }
}

#[test]
fn sparse_ids_repeats_loops_and_dead_ends_follow_the_definition() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut ids = vec![0, u64::MAX];
    ids.resize_with(300, || random.u64(..));
    let mut edges = vec![(0, 0), (0, u64::MAX), (0, u64::MAX)];
    edges.resize_with(2000, || (ids[random.usize(..200)], ids[random.usize(..300)]));
    let text: String =
        edges.iter().map(|(source, target)| format!("{source} {target}\n")).collect();
    for iterations in [0, 1, 5] {
        assert_close(&printed_ranks(&text, iterations), &defined_ranks(&edges, iterations), 1e-12);
    }
}

#[test]
fn a_hub_larger_than_the_budget_gets_the_same_ranks() {
    let ranks = |memory| {
        let store = Store::builder().memory(memory).build().unwrap();
        let scope = store.scope("hub").unwrap();
        let mut builder = GraphBuilder::new(&scope).unwrap();
        (0..1_200_000).for_each(|edge| builder.push(0, 1 + edge / 400_000).unwrap());
        (builder.finish().unwrap().ranks(1).unwrap(), store.stats().disk_bytes_read)
    };
    let ((spilled, bytes_read), (resident, _)) = (ranks(MIN_MEMORY), ranks(64 * MIB));
    assert!(bytes_read > 0);
    assert_eq!(spilled, resident);
    let expected = defined_ranks(&[(0, 1), (0, 2), (0, 3)], 1);
    assert_close(&(0..).zip(spilled).collect::<Vec<_>>(), &expected, 1e-9);
}

#[test]
#[ignore = "needs FOREBAY_TEST_DATA"]
fn graphalytics_gives_its_published_ranks() {
    let data = PathBuf::from(std::env::var_os("FOREBAY_TEST_DATA").expect("FOREBAY_TEST_DATA"));
    let file = |name| fs::read_to_string(data.join("graphalytics").join(name)).unwrap();
    let published = parse_ranks(&file("example-directed-PR"));
    assert_close(&printed_ranks(&file("example-directed.e"), 2), &published, 1e-12);
}
