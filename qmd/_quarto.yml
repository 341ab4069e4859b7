project:
  type: website

website:
  title: l2hmc
  search: false
  navbar:
    left:
      - u1.qmd
      - su3.qmd
      - {text: Recipes, menu: [scale.qmd, deconfinement.qmd, potential.qmd, colours.qmd, continuum.qmd]}
      - {text: Your own model, menu: [model_pytorch.qmd, model_tensorflow.qmd]}
      - frameworks.qmd
      - method.qmd
      - scaling.qmd
      - diffusion.qmd

format:
  html:
    html-math-method: mathml
    toc: true
    code-overflow: wrap

execute:
  warning: false
  daemon: false
