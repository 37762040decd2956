//! Joins, sorts and windows that keep to the budget.

mod feed;
mod hashed;
mod join;
mod merged;
mod room;
mod rule;
mod sort;
mod window;

pub use rule::ForebayOperators;
