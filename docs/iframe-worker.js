// The search runs in a Web Worker, which a page that is opened from a disk may not start. There, a hidden frame stands in.
// Zensical would load such a script from a CDN, unless one with "iframe-worker" in its name is among the polyfills.
if (location.protocol === "file:") {
  window.Worker = class {
    constructor(url) {
      this.frame = Object.assign(document.createElement("iframe"), { hidden: true, srcdoc: "" });
      this.scope = new Promise((resolve) => {
        this.frame.onload = () => {
          const scope = this.frame.contentWindow;
          scope.postMessage = (data) => this.onmessage?.({ data: structuredClone(data) });
          const script = Object.assign(scope.document.createElement("script"), { src: url });
          script.onload = () => resolve(scope);
          script.onerror = (event) => this.onerror?.(event);
          scope.document.head.append(script);
        };
      });
      document.body.append(this.frame);
    }

    async postMessage(data) {
      const scope = await this.scope;
      scope.dispatchEvent(new scope.MessageEvent("message", { data: scope.structuredClone(data) }));
    }

    terminate() {
      this.frame.remove();
    }
  };
}
