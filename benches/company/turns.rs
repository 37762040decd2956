//! Many scans, and many writers, at once: of TPC-H lineitem, and of text-heavy rows.

use crate::tables::shapes::messages;
use forebay::arrow::array::RecordBatch;
use forebay::{Batches, MIB, Store, Table};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

const BUDGET: usize = 64 * MIB;
/// The partitions of the table that is scanned. Each scan reads one, so few share their chunks.
const PARTITIONS: usize = 64;

fn lineitem() -> Vec<RecordBatch> {
    let path = std::env::var("FOREBAY_LINEITEM").expect("set FOREBAY_LINEITEM to lineitem.parquet");
    let reader = ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(path).unwrap());
    reader.unwrap().with_batch_size(1000).build().unwrap().map(Result::unwrap).collect()
}

fn empty_table(input: &[RecordBatch]) -> (Store, Table) {
    let store = Store::builder().memory(BUDGET).build().unwrap();
    let table = store.unnamed_dataset().table(input[0].schema()).unwrap();
    (store, table)
}

fn write(table: &Table, index: usize, input: &[RecordBatch]) {
    let write_all =
        |writer: &mut forebay::TableWriter| input.iter().try_for_each(|it| writer.write(it));
    table.get_or_compute(index, write_all).unwrap();
}

/// Divides the scans among threads, each of which takes one batch from each of its own in turn.
/// Gives the rows that they have read.
fn read_together(scans: Vec<Batches>, threads: usize) -> usize {
    let mut shares = Vec::from_iter((0..threads).map(|_| VecDeque::new()));
    scans.into_iter().enumerate().for_each(|(at, scan)| shares[at % threads].push_back(scan));
    let interleave = |mut open: VecDeque<Batches>| {
        let mut rows = 0;
        while let Some(mut scan) = open.pop_front() {
            if let Some(batch) = scan.next() {
                rows += batch.unwrap().num_rows();
                open.push_back(scan);
            }
        }
        rows
    };
    std::thread::scope(|scope| {
        let readers =
            Vec::from_iter(shares.into_iter().map(|it| scope.spawn(move || interleave(it))));
        readers.into_iter().map(|reader| reader.join().unwrap()).sum()
    })
}

fn time(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

pub fn scans() {
    let input = lineitem();
    let (store, table) = empty_table(&input);
    let parts = input.chunks(input.len().div_ceil(PARTITIONS));
    parts.enumerate().for_each(|(index, part)| write(&table, index, part));
    drop(input);
    store.account().spill().unwrap();

    let partitions = table.partitions();
    for threads in [64, 1] {
        let chosen = partitions.iter().cycle().take(1000);
        let rows: u64 = chosen.clone().map(|partition| partition.rows()).sum();
        let scans = Vec::from_iter(chosen.map(|partition| partition.scan().open().unwrap()));
        let took = time(|| assert_eq!(read_together(scans, threads) as u64, rows));
        println!("1,000 scans on {threads} threads finish in {took:.1?}");
    }

    let rows = table.size().rows as usize;
    // Unordered scans go their own ways, where ordered ones would share each load.
    let open = |_| table.scan().unordered().open().unwrap();
    let one_by_one =
        time(|| (0..64).for_each(|at| assert_eq!(read_together(vec![open(at)], 1), rows)));
    let at_once = time(|| assert_eq!(read_together((0..64).map(open).collect(), 64), 64 * rows));
    let ratio = at_once.div_duration_f64(one_by_one);
    println!("64 scans of the whole table at once take {ratio:.2} times as long as one by one");
    assert!(store.stats().peak <= BUDGET);
}

pub fn writers() {
    writers_of("lineitem", lineitem());
}

/// Rows of 400 bytes that are nearly all text, and fill ten segments for each of 12 writers.
pub fn writers_of_text() {
    writers_of("text", Vec::from_iter((0..1200).map(|seed| messages(seed, 1000, 2000))));
}

fn writers_of(name: &str, input: Vec<RecordBatch>) {
    let parts = Vec::from_iter(input.chunks(input.len().div_ceil(12)).enumerate());
    let (_store, alone) = empty_table(&input);
    parts.iter().for_each(|&(index, part)| write(&alone, index, part));
    let (_store, together) = empty_table(&input);
    std::thread::scope(|scope| {
        for &(index, part) in &parts {
            let together = &together;
            scope.spawn(move || write(together, index, part));
        }
    });
    let ratio = together.size().cached_bytes as f64 / alone.size().cached_bytes as f64;
    println!("12 writers of {name} at once store {ratio:.3} times the bytes of one after another");

    let (store, table) = empty_table(&input);
    let mut writers = Vec::from_iter((0..1000).map(|index| table.writer(index).unwrap()));
    let took = time(|| {
        input.iter().enumerate().for_each(|(at, batch)| writers[at % 1000].write(batch).unwrap());
        writers.into_iter().for_each(|writer| drop(writer.finish().unwrap()));
    });
    assert_eq!(table.size().rows, alone.size().rows);
    assert!(store.stats().peak <= BUDGET);
    println!("1,000 open writers of {name} finish in {took:.1?}");
}

/// Each of 1,000 writers of lists gets 2 MB, a record of 1,000 bytes at a time.
pub fn record_writers() {
    const RECORDS: u32 = 2000;
    let store = Store::builder().memory(BUDGET).build().unwrap();
    let write = |writers: usize| {
        let lists = store.unnamed_dataset().lists::<u32, u8>().unwrap();
        let mut open = Vec::from_iter((0..writers).map(|index| lists.writer(index).unwrap()));
        for record in 0..RECORDS {
            open.iter_mut().for_each(|writer| writer.push(&record, &[7; 1000]).unwrap());
        }
        open.into_iter().map(|writer| writer.finish().unwrap().bytes()).sum::<u64>()
    };
    let alone = write(1);
    let took = time(|| assert_eq!(write(1000), 1000 * alone));
    assert!(store.stats().peak <= BUDGET);
    println!("1,000 open writers of lists finish in {took:.1?}, each with the bytes of a lone one");
}
