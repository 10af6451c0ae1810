# render.py adds the sidebar's contents.
project:
  type: website
  render: [index.md, CHANGELOG.md, docs/*.md, "nbs/**/*.ipynb", api/*.md]

execute:
  enabled: false

website:
  title: sed_nb
  page-navigation: true
  sidebar:
    style: docked
    search: true
    collapse-level: 1

format:
  html:
    from: markdown+gfm_auto_identifiers+lists_without_preceding_blankline-citations-implicit_figures
    theme: cosmo
    css: docs/site/style.css
    toc: true
    code-overflow: wrap
    tbl-colwidths: false
    html-math-method: mathml  # the browser draws it, so the site needs no network
    grid:
      body-width: 900px
