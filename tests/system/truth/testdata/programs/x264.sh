# x264: a queue of frames, in threads
run() { head -c $((8 * 1920 * 1080 * 3 / 2)) /dev/zero | x264 --quiet --no-asm --preset ultrafast --threads 4 --input-res 1920x1080 -o video.264 -; }
