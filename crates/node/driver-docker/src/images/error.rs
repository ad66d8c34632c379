//! Why an image could not be pulled or loaded. Each message includes its cause.

use std::io;
use std::time::Duration;

use tarpan_driver_api::DriverError;

use super::quota::QuotaExceeded;
use crate::engine::EngineError;

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error(transparent)]
    Engine(EngineError),
    #[error(transparent)]
    Driver(#[from] DriverError),
    #[error(transparent)]
    Quota(QuotaExceeded),
    #[error("nothing arrived for {0:?}")]
    Stalled(Duration),
    #[error("it took longer than image_pull_timeout, {0:?}")]
    TimedOut(Duration),
    #[error("the allocation has no such file")]
    ArchiveNotFound,
    #[error(transparent)]
    Archive(io::Error),
    #[error("it holds no image named {0}")]
    NotInArchive(String),
    #[error(transparent)]
    Interrupted(#[from] tokio::task::JoinError),
}

impl From<bollard::errors::Error> for FetchError {
    fn from(error: bollard::errors::Error) -> Self {
        Self::Engine(EngineError(error))
    }
}
