//! What the loom models share. Run them with `cargo loom`.
//!
//! They drive the shipped code through its public API, with `--cfg forebay_loom` swapping std's
//! locks and atomics for loom's. Without that flag this package is empty.

const _: () = assert!(
    cfg!(forebay_loom) || option_env!("FOREBAY_EXPECT_LOOM").is_none(),
    "other rustflags replaced those of `cargo loom`, so no model would run: \
     add `--cfg forebay_loom` to RUSTFLAGS"
);

#[cfg(forebay_loom)]
pub mod file;
#[cfg(forebay_loom)]
pub mod harness;
#[cfg(forebay_loom)]
pub mod task;
