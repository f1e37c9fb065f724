//! `narrowcast completions`.

use std::io::Write;

use anyhow::Result;
use clap_complete::Shell;

use super::console::Stdout;

#[derive(clap::Args)]
#[command(after_help = "For bash, add this to ~/.bashrc: source <(narrowcast completions bash)")]
pub(super) struct CompletionsArgs {
    /// The shell that will run the script
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl CompletionsArgs {
    pub fn run(self, mut command: clap::Command) -> Result<()> {
        // The generator panics if it cannot write.
        let name = command.get_name().to_owned();
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, name, &mut script);
        Ok(Stdout.write_all(&script)?)
    }
}
