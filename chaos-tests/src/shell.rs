//! Runs the system's programs, and `quorun` as an operator would.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use quorun_api::ClusterInfo;
use quorun_sdk::Profile;

/// Returns what it has printed.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("{:?}", command.get_program()))?;
    let words = || command.get_args().map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    ensure!(
        output.status.success(),
        "{:?} {}: {}",
        command.get_program(),
        words(),
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8(output.stdout)?)
}

/// No word of the line holds a space.
pub fn line(line: &str) -> Result<String> {
    let mut words = line.split_whitespace();
    run(Command::new(words.next().unwrap_or_default()).args(words))
}

pub fn until(what: &str, within: Duration, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !holds()? {
        ensure!(start.elapsed() < within, "waited {within:?} in vain until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

#[derive(Clone)]
pub struct Quorun {
    pub program: PathBuf,
    pub folder: PathBuf,
    /// It is mounted over /etc/hosts.
    hosts: PathBuf,
}

impl Quorun {
    /// From now on, only the names that are given to [`Quorun::name_hosts`] resolve.
    pub fn new(program: PathBuf, folder: &Path) -> Result<Self> {
        let own =
            Self { program: std::path::absolute(program)?, folder: folder.to_owned(), hosts: folder.join("hosts") };
        for (file, target, text) in
            [(&own.hosts, "/etc/hosts", ""), (&folder.join("nsswitch"), "/etc/nsswitch.conf", "hosts: files\n")]
        {
            std::fs::write(file, text)?;
            run(Command::new("mount").arg("--bind").arg(file).arg(target))?;
        }
        Ok(own)
    }

    pub fn name_hosts(&self, hosts: impl IntoIterator<Item = (String, String)>) -> Result<()> {
        Ok(std::fs::write(
            &self.hosts,
            hosts.into_iter().map(|(address, name)| format!("{address} {name}\n")).collect::<String>(),
        )?)
    }

    pub fn profile_file(&self, cluster: &str) -> PathBuf {
        self.folder.join(format!("{cluster}.toml"))
    }

    pub fn profile(&self, cluster: &str) -> Result<Profile> {
        Ok(Profile::read(self.profile_file(cluster))?)
    }

    pub fn command(&self, cluster: &str, line: &str) -> Command {
        let mut command = Command::new(&self.program);
        command
            .args(line.split_whitespace())
            .env("QUORUN_PROFILE", self.profile_file(cluster))
            .current_dir(&self.folder);
        command
    }

    pub fn run(&self, line: &str) -> Result<String> {
        run(&mut self.command("main", line))
    }

    pub fn status(&self) -> Result<ClusterInfo> {
        Ok(serde_json::from_str(&self.run("--json cluster status")?)?)
    }

    /// As that node sees it.
    pub fn status_at(&self, node: &str) -> Result<ClusterInfo> {
        let ask = async {
            let pinned = quorun_sdk::Connection::pinned(Profile {
                addresses: vec![format!("{node}:7400")],
                ..self.profile("main")?
            })?;
            Ok(pinned.call(quorun_api::ShowCluster {}).await?)
        };
        tokio::runtime::Handle::current().block_on(ask)
    }
}
