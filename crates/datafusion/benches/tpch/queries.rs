//! The TPC-H queries, with the parameters that the specification's answers are for.

/// The values of each query's `:1`, `:2` and so on, separated by `|`.
const PARAMETERS: [&str; 22] = [
    "90",
    "15|BRASS|EUROPE",
    "BUILDING|1995-03-15",
    "1993-07-01",
    "ASIA|1994-01-01",
    "1994-01-01|0.06|24",
    "FRANCE|GERMANY",
    "BRAZIL|AMERICA|ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY|0.0001",
    "MAIL|SHIP|1994-01-01",
    "special|requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9",
    "Brand#23|MED BOX",
    "300",
    "Brand#12|Brand#23|Brand#34|1|10|20",
    "forest|1994-01-01|CANADA",
    "SAUDI ARABIA",
    "13|31|23|29|30|18|17",
];

/// One statement. Two rewrites keep it so: Q15's view becomes a `WITH`, and Q6's bounds are
/// decimals, since DataFusion reads 0.06 + 0.01 as floats and then misses 0.07.
pub fn tpch(number: usize) -> String {
    let template = tpchgen::q_and_a::queries::query(number as i32).expect("there are 22");
    let mut sql = template
        .replace("day (3)", "day")
        .replace(
            ":2 - 0.01 and :2 + 0.01",
            ":2::decimal(3, 2) - 0.01::decimal(3, 2) and :2::decimal(3, 2) + 0.01::decimal(3, 2)",
        )
        .replace(":s", "");
    let parameters: Vec<_> = PARAMETERS[number - 1].split('|').collect();
    // Go backwards, so that `:10` is replaced before `:1` can match it.
    for (at, value) in parameters.iter().enumerate().rev() {
        sql = sql.replace(&format!(":{}", at + 1), value);
    }
    let statements: Vec<_> = sql.split(';').map(str::trim).collect();
    let select = match statements[0].strip_prefix("create view") {
        Some(view) => format!("with {}) {}", view.replacen(") as", ") as (", 1), statements[1]),
        None => statements[0].to_owned(),
    };
    match number {
        2 | 18 | 21 => select + " limit 100",
        3 => select + " limit 10",
        10 => select + " limit 20",
        _ => select,
    }
}
