platform: vertex
