#[derive(forebay::Footprint)]
struct Misspelt(#[footprint(skip)] String);

#[derive(forebay::Footprint)]
#[footprint(scaffolding)]
struct Misplaced(String);

#[derive(forebay::Footprint)]
union Either {
    number: u32,
}

fn main() {}
