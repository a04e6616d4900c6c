// Gives a script its names, and runs it. Returns the text of its failure, if it fails.
async ([code, methods]) => {
  const pending = [];
  const call = (name, ...args) => {
    const result = bridge(name, args).then(({ value, error }) => {
      if (error) throw new Error(error);
      return value;
    });
    pending.push(result);
    return result;
  };
  const bound = (...leading) =>
    Object.fromEntries(methods.map((name) => [name, (...args) => call(name, ...leading, ...args)]));
  const tab = {
    ...bound(),
    ref: (ref) => bound(ref),
    id: (id) => bound(`e${id}`),
    evaluate: (source, ...args) =>
      call("evaluate", typeof source === "function" ? `(${source})(...${JSON.stringify(args)})` : source),
  };

  const listeners = {};
  globalThis.emit = (event, details) => listeners[event].forEach((listener) => listener(details));
  const cdp = {
    send: (...args) => call("cdp.send", ...args),
    on: (event, listener) => {
      if (!listeners[event]) call("cdp.on", event);
      (listeners[event] ??= []).push(listener);
    },
  };

  const shown = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? String(value)));
  const display = (...values) => void call("display", values.map(shown).join(" ").toWellFormed());
  const names = {
    tab,
    cdp,
    display,
    console: { log: display, info: display, warn: display, error: display },
    assert: (ok, message = "assertion failed") => {
      if (!ok) throw new Error(message);
    },
    wait: (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds)),
  };

  try {
    const AsyncFunction = (async () => {}).constructor;
    const value = await new AsyncFunction(...Object.keys(names), `{${code}\n}`)(...Object.values(names));
    if (value != null) display(value);
  } catch (error) {
    return String(error).toWellFormed();
  } finally {
    await Promise.allSettled(pending);
  }
}
