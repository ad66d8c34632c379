//! `alloc fs`: the files of an allocation.

use anyhow::Result;
use tarpan_client::Client;
use tarpan_model::id::AllocId;
use tarpan_wire::fs::FileInfo;

use super::AllocSelector;
use super::tail::Tail;
use crate::command::SUCCESS;
use crate::output::{self, Page, Table};

/// List a folder of an allocation, or print a file
#[derive(clap::Args)]
pub(crate) struct Fs {
    /// Describe the file or folder itself
    #[arg(long)]
    stat: bool,
    /// Print sizes as numbers of bytes
    #[arg(long = "H")]
    exact_sizes: bool,
    #[command(flatten)]
    tail: Tail,
    /// Say which allocation it is, on standard error
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    selector: AllocSelector,
    /// From the allocation's own folder
    #[arg(default_value = "/")]
    path: String,
}

impl Fs {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let (client, alloc) = self.selector.find(client).await?;
        if self.verbose {
            output::print_note(&format!("Allocation \"{}\"", alloc.id));
        }
        let info = client.file_info(alloc.id, &self.path).read().await?;
        if self.stat {
            self.list(&[info])
        } else if info.is_dir {
            self.list(&client.list_files(alloc.id, &self.path).read().await?)
        } else {
            self.print(&client, alloc.id, info.size).await.map(|()| SUCCESS)
        }
    }

    fn list(&self, files: &[FileInfo]) -> Result<u8> {
        let mut table = Table::new(&["Mode", "Size", "Modified Time", "Name"]);
        for file in files {
            let size = if self.exact_sizes { file.size.to_string() } else { output::bytes(file.size) };
            let slash = if file.is_dir && !file.name.ends_with('/') { "/" } else { "" };
            table.row(&[&file.file_mode, &size, &output::time(file.mod_time.0), &format!("{}{slash}", file.name)]);
        }
        Page::default().table(&table).finish()
    }

    async fn print(&self, client: &Client, id: AllocId, size: u64) -> Result<()> {
        let mut printed = 0;
        if self.tail.is_wanted() {
            let last = async |window: u64| {
                let start = size.saturating_sub(window);
                let (mut file, mut data) = (client.read_file(id, &self.path, start).stream().await?, Vec::new());
                while let Some(chunk) = file.chunk().await? {
                    data.extend_from_slice(&chunk);
                }
                printed = start + data.len() as u64;
                Ok(data)
            };
            output::raw(&self.tail.fetch(last).await?)?;
        } else if !self.tail.follow {
            let mut file = client.read_file(id, &self.path, 0).stream().await?;
            while let Some(chunk) = file.chunk().await? {
                output::raw(&chunk)?;
            }
        }
        if self.tail.follow {
            let mut frames = client.follow_file(id, &self.path, printed).stream().await?.frames();
            while let Some(frame) = frames.next().await? {
                output::raw(&frame.data.0)?;
                if !frame.file_event.is_empty() {
                    output::print_note(&format!("{}: {}", self.path, frame.file_event));
                }
            }
        }
        Ok(())
    }
}
