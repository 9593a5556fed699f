//! What one of `doctor`'s checks comes to.

use crate::base::{Code, Error};
use serde::Serialize;

keywords!(Health { Ok = "ok", Warning = "warning", Fault = "fault" });

/// One finding, and what to do about it.
#[derive(Serialize)]
pub struct Check {
    pub check: String,
    pub status: Health,
    pub message: String,
    pub fix: Option<String>,
    pub code: Option<Code>,
}

pub fn ok(check: &str, message: impl Into<String>) -> Check {
    Check { check: check.into(), status: Health::Ok, message: message.into(), fix: None, code: None }
}

pub fn warning(check: &str, message: impl Into<String>, fix: &str) -> Check {
    Check { status: Health::Warning, fix: Some(fix.into()), ..ok(check, message) }
}

pub fn fault(check: &str, error: Error, fix: &str) -> Check {
    Check { status: Health::Fault, code: Some(error.code), ..warning(check, error.message, fix) }
}
