// Short names for the types that every page uses.

type View = import("../core/view.js").View;
type Content = import("../core/dom.js").VChild | number | false | null | undefined | Content[];
type Live<T> = import("../core/live.js").Live<T>;
type Tone = import("../core/status.js").Tone;
type StatusLabel = import("../core/status.js").StatusLabel;
