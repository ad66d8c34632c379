//! The `ui` block.

use tarpan_hcl1::{Block, Error};

use crate::no_effect::Schema::{Blocks, Keys};
use crate::no_effect::Warnings;
use crate::value::boolean;

/// Whether the web pages are served.
pub(crate) fn read(top: &mut Block, warnings: &mut Warnings) -> Result<bool, Error> {
    let mut ui = top.block("ui")?;
    let enabled = ui.get("enabled", boolean)?.unwrap_or(true);
    warnings.fixed_switch(&mut ui, false, "commands print no links to the web pages", "show_cli_hints")?;
    warnings.no_effect(
        &mut ui,
        "the web pages have no label, and no links to other products",
        &[Blocks("consul vault", &[Keys("ui_url")]), Blocks("label", &[Keys("text background_color text_color")])],
    )?;
    warnings.no_effect(
        &mut ui,
        "the web pages load nothing from elsewhere, and may not be framed",
        &[Blocks(
            "content_security_policy",
            &[Keys("connect_src default_src form_action frame_ancestors img_src script_src style_src")],
        )],
    )?;
    ui.finish().map(|()| enabled)
}
