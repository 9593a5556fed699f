//! A program and its arguments. No shell ever reads them.

use crate::base::process;
use serde::{Deserialize, Serialize};
use std::process::Command;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written")]
pub struct CommandLine {
    pub program: String,
    pub arguments: Vec<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a command: a list of words, or one string")]
enum Written {
    Words(Vec<String>),
    Line(String),
}

impl TryFrom<Written> for CommandLine {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        let words = match written {
            Written::Words(words) => words,
            Written::Line(line) => shlex::split(&line).ok_or("this command has an unclosed quote")?,
        };
        let (program, arguments) = words.split_first().ok_or("this command is empty")?;
        Ok(Self { program: program.clone(), arguments: arguments.to_vec() })
    }
}

impl CommandLine {
    pub fn command(&self) -> Command {
        let mut command = process::command(&self.program);
        command.args(&self.arguments);
        command
    }
}

impl std::str::FromStr for CommandLine {
    type Err = &'static str;

    fn from_str(line: &str) -> Result<Self, Self::Err> {
        Written::Line(line.into()).try_into()
    }
}
