struct Engine;

#[derive(forebay::Footprint)]
struct Task {
    rows: Vec<u32>,
    engine: std::sync::Arc<Engine>,
}

fn main() {}
