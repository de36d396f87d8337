# ImageMagick: it rotates an image, with a pixel cache for each copy
run() { convert -size 3000x2500 xc:gray -rotate 90 -scale 10% small.ppm; }
