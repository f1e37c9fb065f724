//! `narrowcast devices`: the GPU that each driver would use, or why there is none.

use std::io::Write;

use anyhow::Result;
use serde_json::json;

use super::console::Stdout;
use crate::chip::Vendor;
use crate::runtime::driver::{Description, Device, backend_of};
use crate::{Chip, Error};

#[derive(clap::Args)]
pub(super) struct DevicesArgs {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl DevicesArgs {
    pub fn run(self) -> Result<()> {
        let mut lines = String::new();
        let mut object = serde_json::Map::new();
        for vendor in [Vendor::Nvidia, Vendor::Amd] {
            let backend = backend_of(vendor);
            let (line, fields) = match Device::current(vendor).and_then(|device| device.describe())
            {
                Ok(Description {
                    name,
                    architecture,
                    chips,
                }) => {
                    let chips: Vec<_> = chips.into_iter().map(Chip::name).collect();
                    let runs = if chips.is_empty() {
                        "no known chip".to_owned()
                    } else {
                        chips.join(", ")
                    };
                    let line = format!("{name} ({architecture}) runs kernels for {runs}");
                    (
                        line,
                        json!({ "name": name, "architecture": architecture, "chips": chips }),
                    )
                }
                Err(Error::Unavailable { reason, .. } | Error::Device(reason)) => {
                    (format!("none: {reason}"), json!({ "error": reason }))
                }
                Err(error) => return Err(error.into()),
            };
            lines += &format!("{backend:6}{line}\n");
            object.insert(backend.to_string(), fields);
        }
        let text = if self.json {
            format!("{}\n", json!(object))
        } else {
            lines
        };
        Ok(Stdout.write_all(text.as_bytes())?)
    }
}
