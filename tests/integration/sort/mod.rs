//! The sorters, against a plain stable sort and under pressure.

#[cfg(feature = "arrow")]
mod batches;
mod company;
#[cfg(feature = "arrow")]
mod floats;
mod pressure;
mod records;
