//! Keeps the folders that cells have unpacked images into. Their files belong to the cells' user.

use std::path::Path;

use super::Sandbox;
use crate::error::{Error, Result};
use crate::wire::{Reply, ZygoteOrder};

impl Sandbox {
    /// Moves the workspace of the state folder `name` to `image`, on the same disk. Close its cell first.
    pub async fn keep_as_image(&self, name: &str, image: &Path) -> Result<()> {
        let moved = tokio::fs::rename(self.shared.layout.state(name)?.join("workspace"), image).await;
        moved.map_err(|error| Error::Setup(format!("cannot make {}: {error}", image.display())))
    }

    /// Removes an image that no cell uses.
    pub async fn remove_image(&self, image: &Path) -> Result<()> {
        let order =
            ZygoteOrder::Empty { state: image.into(), folders: vec![".".into()], user: self.shared.layout.user };
        self.shared.zygote.channel()?.ask::<Reply<()>>(&order, Vec::new()).await?.1?;
        let removed = tokio::fs::remove_dir(image).await;
        removed.map_err(|error| Error::Setup(format!("cannot remove {}: {error}", image.display())))
    }
}
