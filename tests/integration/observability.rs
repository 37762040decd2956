//! Snapshots, health reports, the hook on refusals, events and the page.

use crate::support::{eventually, noise, put, read, small};
use forebay::{ErrorKind, FindingKind, KIB, MIB, Snapshot, Store};
use std::sync::mpsc;

fn findings(store: &Store) -> Vec<FindingKind> {
    store.health().iter().flat_map(|it| &it.findings).map(|it| it.kind).collect()
}

#[test]
fn a_snapshot_has_accounts_datasets_and_disk_and_survives_json() {
    let store = small(0).build().unwrap();
    let _held = store.account().child("query").open().unwrap().reserve(1000).unwrap();
    let (named, unnamed) =
        (store.blobs("frames").unwrap(), store.unnamed_dataset().blobs().unwrap());
    put(&named, 0, &noise(0, 6 * MIB)).unwrap();
    put(&unnamed, 4, b"abc").unwrap();

    let snapshot = store.snapshot();
    let datasets = snapshot.datasets.iter().map(|it| (it.name.as_deref(), it.live_rows));
    assert_eq!(Vec::from_iter(datasets), [(Some("frames"), 6 << 20), (None, 3)]);
    assert_eq!((&snapshot.stats, snapshot.accounts[0].used), (&store.stats(), store.stats().used));
    assert!(snapshot.accounts.iter().any(|it| it.name == "query" && it.user == 1000));
    let json = serde_json::to_string(&snapshot).unwrap();
    assert_eq!(serde_json::from_str::<Snapshot>(&json).unwrap(), snapshot);

    let health = named.health();
    assert_eq!(health.resident_bytes + health.spilled_bytes, 6 << 20);
    assert!(health.spilled_bytes >= 2 << 20 && store.stats().disk_bytes_read == 0);
    assert_eq!(findings(&store), []);
}

#[test]
fn a_pin_is_reported_once_it_is_old_and_no_longer_once_it_is_dropped() {
    let store = small(1).build().unwrap();
    let blobs = store.blobs("frames").unwrap();
    let pin = put(&blobs, 0, &[1; 5000]).unwrap().blocks().unwrap().next().unwrap().unwrap();
    assert_eq!(blobs.health().pinned_bytes, 5000);
    eventually("the pin is old", || findings(&store) == [FindingKind::LongPins]);
    assert_eq!(blobs.health().long_pinned_bytes, 5000);
    drop(pin);
    assert_eq!((blobs.health().pinned_bytes, findings(&store)), (0, vec![]));
}

#[test]
fn the_hook_hears_of_final_refusals_only_and_may_panic() {
    let (tell, told) = mpsc::channel();
    let store = small(1).on_refusal(move |error, snapshot| {
        tell.send((error.kind(), snapshot.accounts[0].user)).unwrap();
        panic!("in the hook");
    });
    let store = store.build().unwrap();
    let bytes = noise(0, 9 * MIB);
    assert!(read(&put(&store.blobs("large").unwrap(), 0, &bytes).unwrap()).unwrap() == bytes);
    let mut sorter = forebay::buffer::RecordSorter::new(store.account()).unwrap();
    bytes.chunks(1000).for_each(|record| sorter.push(&record[..8], record).unwrap());
    drop(sorter);
    assert_eq!(told.try_iter().count(), 0);

    let mut held = store.account().reserve(3 * MIB).unwrap();
    assert_eq!(held.try_grow(1024 * KIB).unwrap_err().kind(), ErrorKind::OutOfMemory);
    let waited = held.grow(1024 * KIB, std::time::Duration::from_millis(1)).unwrap_err();
    assert_eq!(
        Vec::from_iter(told.try_iter()),
        [ErrorKind::OutOfMemory, waited.kind()].map(|it| (it, 3 * MIB))
    );
}

#[cfg(all(feature = "tracing", feature = "metrics", feature = "arrow"))]
mod events {
    use super::*;
    use crate::support::tables::sample;
    use metrics_util::debugging::{DebugValue, DebuggingRecorder};
    use std::collections::BTreeMap;

    fn counters(work: impl FnOnce()) -> BTreeMap<String, u64> {
        let recorder = DebuggingRecorder::new();
        metrics::with_local_recorder(&recorder, work);
        let all = recorder.snapshotter().snapshot().into_vec().into_iter();
        all.map(|(key, _, _, value)| {
            let DebugValue::Counter(count) = value else { panic!("{key:?} is no counter") };
            let labels = key.key().labels().map(|it| format!(" {}", it.value()));
            (format!("{}{}", key.key().name(), String::from_iter(labels)), count)
        })
        .collect()
    }

    #[test]
    fn counters_and_events_follow_the_work_and_no_label_is_a_name() {
        // `tracing` remembers for the whole process whether anyone listens to an event. Another
        // test's thread, which has no subscriber, could get there first and turn the event off.
        crate::support::alone(check_counters_and_events);
    }

    fn check_counters_and_events() {
        let (store, log) = (small(0).build().unwrap(), tempfile::NamedTempFile::new().unwrap());
        let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
        let _guard = tracing::subscriber::set_default(
            subscriber.with_writer(log.reopen().unwrap()).finish(),
        );
        let counters = counters(|| {
            let table = store.table("secret", sample(0..0).schema()).unwrap();
            table.append(0, &sample(0..100)).unwrap();
            store.account().spill().unwrap();
            table.delete(&Vec::from_iter(0..60)).unwrap();
            store.account().reserve(4 * MIB).unwrap_err();
        });
        let expected = [
            ("forebay_changes_total append", 1),
            ("forebay_changes_total delete", 1),
            ("forebay_compacted_rows_total", 40),
            ("forebay_loaded_bytes_total", store.stats().disk_bytes_read),
            ("forebay_refusals_total", 1),
            ("forebay_spilled_bytes_total", store.stats().disk_bytes_written),
        ];
        assert_eq!(counters, expected.map(|(name, count)| (name.to_owned(), count)).into());
        let log = std::fs::read_to_string(log).unwrap();
        for event in ["changed", "spilled", "loaded", "compacted", "refused"] {
            assert!(log.contains(&format!("forebay: {event} ")), "{log}");
        }
    }

    /// The worst case for the policy: each row arrives alone.
    #[test]
    fn the_default_policy_rewrites_a_row_a_few_times() {
        let store = small(0).build().unwrap();
        let table = store.table("orders", sample(0..0).schema()).unwrap();
        let counters =
            counters(|| (0..4096).for_each(|id| drop(table.append(0, &sample(id..id + 1)))));
        assert_eq!(table.size().rows, 4096);
        assert!(counters["forebay_compacted_rows_total"] <= 4096 * 12, "{counters:?}");
    }
}

#[cfg(all(feature = "report", feature = "arrow"))]
#[test]
fn the_page_shows_names_as_text_and_refers_to_nothing() {
    use arrow_array::{Int64Array, RecordBatch};

    let (store, name) = (small(0).build().unwrap(), "<script>\"'&{{ 1 }}");
    let recorder = forebay::report::Recorder::start(&store).unwrap();
    let column = std::sync::Arc::new(Int64Array::from_iter_values(0..100));
    let batch = RecordBatch::try_from_iter([(name, column as _)]).unwrap();
    store.table(name, batch.schema()).unwrap().append(0, &batch).unwrap();
    let _held = store.account().child(name).open().unwrap().reserve(MIB).unwrap();
    store.account().spill().unwrap();

    let page = recorder.finish(name);
    // The title twice, two accounts, the table and its column.
    assert_eq!(page.matches("&lt;script&gt;&quot;&#x27;&amp;{{ 1 }}").count(), 6, "{page}");
    assert_eq!(page.matches("<polygon").count(), 6);
    for forbidden in ["<script", "href", "src=", "url(", "http:", "https:", "NaN"] {
        assert!(!page.contains(forbidden), "{forbidden}");
    }
}

#[cfg(all(feature = "report", feature = "keyed"))]
#[test]
fn the_report_shows_a_keyed_caches_hits_and_misses() {
    let store = small(0).build().unwrap();
    let recorder = forebay::report::Recorder::start(&store).unwrap();
    let cache: forebay::KeyedCache<u8> = store.keyed_cache("<files>").open().unwrap();
    for _ in 0..3 {
        cache.get_or_load(&0, || Ok::<_, forebay::Error>("seven b".into())).unwrap();
    }
    let page = recorder.finish("");
    assert!(
        page.contains("&lt;files&gt;</td><td>2</td><td>0</td><td>1</td>\n<td>14 B</td>"),
        "{page}"
    );
}
