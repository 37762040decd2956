//! Who holds a partition.

use crate::error::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::hash::{BuildHasher, RandomState};

/// The longest name that a store takes, in bytes. Every ticket carries it.
const MAX_NAME: usize = 1024;

/// One run of one executor. The name survives a restart, and the incarnation does not.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Executor {
    pub(crate) name: String,
    incarnation: u64,
}

impl Executor {
    /// An identity from its parts, for a scheduler that has been told them.
    pub fn new(name: impl Into<String>, incarnation: u64) -> Self {
        Self { name: name.into(), incarnation }
    }

    /// A new incarnation.
    pub(crate) fn start(name: Option<String>) -> Result<Self> {
        // The process id tells forked children apart, which share the hasher's random keys.
        let incarnation = RandomState::new().hash_one(std::process::id());
        let name = name.unwrap_or_else(|| format!("executor-{incarnation:016x}"));
        if name.len() > MAX_NAME {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                format!("an executor's name is at most {MAX_NAME} bytes"),
            ));
        }
        Ok(Self { name, incarnation })
    }

    /// The name that its store was built with.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Random for each store. A later one need not be larger.
    pub fn incarnation(&self) -> u64 {
        self.incarnation
    }
}

impl fmt::Display for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "executor {:?}", self.name)
    }
}
