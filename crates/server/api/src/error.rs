//! Why a request failed: a status that says whose fault it is, and a line of plain text that names the cause.

use axum::response::{IntoResponse, Response};
use hyper::StatusCode;
use tarpan_filter::FilterError;
use tarpan_link::CallError;
use tarpan_state::Refusal;
use tarpan_store::SubmitError;
use tarpan_text::error_chain;

/// A message may quote the request.
const MAX_MESSAGE_BYTES: usize = crate::share::SMALL_BYTES;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) struct Error {
    pub status: StatusCode,
    pub message: String,
}

impl Error {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if message.len() > MAX_MESSAGE_BYTES {
            message = format!("{}…", &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)]);
        }
        Self { status, message }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    /// Nomad's tools look for the first two words.
    pub fn denied(why: impl std::fmt::Display) -> Self {
        Self::forbidden(format!("Permission denied: {why}"))
    }

    /// Nomad's tools look for exactly `job not found` and the like.
    pub fn not_found(what: &str) -> Self {
        Refusal::not_found(what).into()
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn internal(error: &dyn std::error::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error_chain(error))
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        if self.status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!("a request failed: {}", self.message);
        }
        (self.status, self.message).into_response()
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal {
            Refusal::NotFound(_) => StatusCode::NOT_FOUND,
            Refusal::Invalid(_) | Refusal::Full { .. } => StatusCode::BAD_REQUEST,
            Refusal::Conflict(_) | Refusal::VariableConflict(_) | Refusal::Stale(_) => StatusCode::CONFLICT,
        };
        Self::new(status, refusal.to_string())
    }
}

impl From<SubmitError> for Error {
    fn from(error: SubmitError) -> Self {
        match error {
            SubmitError::Refused(refusal) => refusal.into(),
            other => Self::unavailable(error_chain(&other)),
        }
    }
}

impl From<tarpan_admission::AdmissionError> for Error {
    fn from(refusal: tarpan_admission::AdmissionError) -> Self {
        Self::invalid(refusal.to_string())
    }
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        let status = match error {
            CallError::NotFound(_) => StatusCode::NOT_FOUND,
            CallError::Invalid(_) => StatusCode::BAD_REQUEST,
            CallError::Forbidden(_) => StatusCode::FORBIDDEN,
            CallError::TooMany(_) => StatusCode::TOO_MANY_REQUESTS,
            CallError::Unreachable(_) => StatusCode::SERVICE_UNAVAILABLE,
            CallError::Failed(_) => StatusCode::BAD_GATEWAY,
        };
        Self::new(status, error.to_string())
    }
}

impl From<FilterError> for Error {
    fn from(error: FilterError) -> Self {
        Self::invalid(error.to_string())
    }
}

/// For what the API writes. JSON that it cannot read is the caller's fault: see [`crate::request::Request::body`].
impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::internal(&error)
    }
}
