// The OpenAPI page.

document.documentElement.classList.toggle(
  "dark-mode",
  matchMedia("(prefers-color-scheme: dark)").matches,
);
window.SwaggerUIBundle({
  spec: JSON.parse(document.getElementById("specification").textContent),
  dom_id: "#swagger-ui",
  validatorUrl: null, // the default sends the document's URL to swagger.io
});
