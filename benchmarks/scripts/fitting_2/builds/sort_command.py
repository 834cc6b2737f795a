import subprocess

subprocess.run(["sort", "-S", "500M", "-o", "/dev/null", *["reviews.txt"] * 6], check=True)
