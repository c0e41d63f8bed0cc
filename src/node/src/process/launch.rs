//! What to start, and in which surroundings.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::unistd::{self, User};
use quorun_api::{Fence, Name, Span, Step, gist};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};

use crate::config::Config;

/// All that a child inherits. The rest of the node's environment may hold secrets.
const INHERITED: &[&str] = &["PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR"];

#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    pub fence: Fence,
    pub argv: Vec<String>,
    /// A later one replaces an earlier.
    variables: Vec<(String, OsString)>,
    /// The process is killed once the lease is this old.
    pub lost_after: Duration,
    pub folder: Option<String>,
    memory: Option<u64>,
    /// A user's id, and that of its group.
    user: Option<(u32, u32)>,
}

impl Launch {
    pub fn new<'a>(
        fence: Fence,
        argv: Vec<String>,
        variables: impl IntoIterator<Item = (&'a str, String)>,
        lost_after: Span,
    ) -> Self {
        let given = variables.into_iter().map(|(name, value)| (name.to_owned(), value.into()));
        let inherited = INHERITED.iter().filter_map(|name| Some((name.to_string(), std::env::var_os(name)?)));
        let variables = inherited.chain(given).collect();
        Self { fence, argv, variables, lost_after: lost_after.into(), folder: None, memory: None, user: None }
    }

    /// With no name, as the node's user for children.
    pub fn run_as(mut self, name: Option<&Name>, config: &Config) -> Result<Self, String> {
        if let Some(name) = name.or(config.child_user.as_ref()) {
            let User { name, uid, gid, dir, .. } = os_user(name, config)?;
            let own = [("HOME", dir.into()), ("USER", name.clone().into()), ("LOGNAME", name.into())];
            self.variables.extend(own.map(|(name, value)| (name.to_owned(), value)));
            self.user = Some((uid.as_raw(), gid.as_raw()));
        }
        Ok(self)
    }

    /// With what an external step asks for.
    pub fn for_step(mut self, step: &Step, config: &Config) -> Result<Self, String> {
        self = self.run_as(step.os_user.as_ref(), config)?;
        self.variables.extend(step.env.iter().map(|(name, value)| (name.clone(), value.into())));
        let home = self
            .variables
            .iter()
            .rfind(|(name, _)| name == "HOME")
            .map(|(_, home)| home.to_string_lossy().into_owned());
        let folder = step.folder.clone().map(|folder| home.filter(|_| folder == "~").unwrap_or(folder));
        Ok(Self { folder, memory: step.memory.map(|size| size.0), ..self })
    }

    /// It gets a process group of its own.
    #[allow(unsafe_code)]
    pub fn command(&self) -> Command {
        let mut command = Command::new(self.argv.first().map_or("", String::as_str));
        command.args(self.argv.iter().skip(1)).env_clear().envs(self.variables.clone()).process_group(0);
        self.folder.iter().for_each(|folder| _ = command.current_dir(folder));
        self.user.iter().for_each(|(user, group)| _ = command.uid(*user).gid(*group));
        if let Some(bytes) = self.memory {
            // SAFETY: between fork and exec, this makes only a system call.
            unsafe {
                command.pre_exec(move || {
                    Ok(setrlimit(Resource::As, Rlimit { current: Some(bytes), maximum: Some(bytes) })?)
                })
            };
        }
        command
    }

    pub fn failure(&self, error: &io::Error) -> String {
        let folder = self.folder.as_ref().map(|folder| format!(" in folder {folder}")).unwrap_or_default();
        format!("cannot start {}{folder}: {error}", gist(self.argv.first().map_or("", String::as_str)))
    }
}

/// One that the node's configuration allows, and that it can become.
pub fn os_user(name: &Name, config: &Config) -> Result<User, String> {
    if !config.os_users.contains(name) && config.child_user.as_ref() != Some(name) {
        return Err(format!("operating-system user {name} is not in the node's os_users"));
    }
    let user =
        User::from_name(name).ok().flatten().ok_or_else(|| format!("the node has no operating-system user {name}"))?;
    if unistd::geteuid().is_root() || unistd::geteuid() == user.uid {
        Ok(user)
    } else {
        Err(format!("the node does not run as root, so it cannot become user {name}"))
    }
}
